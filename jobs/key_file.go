package jobs

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/internal/job/keylist"
)

const (
	fileStateVersion = 1
	indexEvery       = 1024 // keys between two entries of the index
)

// KeyFile returns the list in a file that holds a key a line. The path "-" means stdin.
//
// It reads and checks the whole file at once, so a bad line fails before any work begins. The file
// is UTF-8, or UTF-16 with a byte-order mark; line endings and blank lines make no difference, not
// even to the ID. A Text key may hold spaces but not begin or end with one. A file with no key
// is refused.
//
// The keys are copied to a file in [os.TempDir], so that editing the original cannot shift the
// indexes of a running job. The copy is unlinked at once: it lasts as long as the KeyList, and not
// even a killed process leaves it behind.
func KeyFile(path string, stdin io.Reader, enc KeyEncoding) (KeyList, error) {
	decode, err := enc.decoder()
	if err != nil {
		return nil, err
	}
	spool, err := os.CreateTemp("", "btmigrate-keys-")
	if err != nil {
		return nil, fmt.Errorf("copy the key list (TMPDIR must be writable): %w", err)
	}
	_ = os.Remove(spool.Name()) // Windows refuses, and leaves the copy to its own clean-up.
	s := &fileSource{spool: spool}
	if err := s.load(path, stdin, decode); err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	return s, nil
}

// fileSource does not change once loaded.
type fileSource struct {
	spool *os.File // each key after its length in two bytes
	index []int64  // index[i] is the offset in spool of key i*indexEvery
	keys  int64
	id    string
}

type fileState struct {
	Version int    `json:"version"`
	List    string `json:"list"`
}

func (s *fileSource) load(path string, stdin io.Reader, decode func(string) (string, error)) error {
	digest := sha256.New()
	w := bufio.NewWriterSize(io.MultiWriter(s.spool, digest), 64<<10)
	var offset int64
	var record []byte
	err := keylist.EachLine(path, stdin, func(line string) error {
		key, err := decode(line)
		if err != nil {
			return err
		}
		if err := keylist.CheckKey(key); err != nil {
			return err
		}
		if s.keys%indexEvery == 0 {
			s.index = append(s.index, offset)
		}
		record = append(binary.BigEndian.AppendUint16(record[:0], uint16(len(key))), key...)
		offset += int64(len(record))
		s.keys++
		_, err = w.Write(record)
		return err
	})
	if err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return fmt.Errorf("copy the key list: %w", err)
	}
	s.id = "file-" + hex.EncodeToString(digest.Sum(nil)[:16])
	return nil
}

func (s *fileSource) ID() string { return s.id }

func (s *fileSource) Open(_ context.Context, state []byte) (KeyReader, error) {
	if len(state) > 0 {
		var saved fileState
		if err := json.Unmarshal(state, &saved); err != nil {
			return nil, fmt.Errorf("read the key list's state: %w", err)
		}
		if saved.Version != fileStateVersion {
			return nil, fmt.Errorf("the key list's state has version %d, and this build reads version %d",
				saved.Version, fileStateVersion)
		}
		if saved.List != s.id {
			return nil, keylist.ErrOtherList
		}
	}
	state, err := json.Marshal(fileState{Version: fileStateVersion, List: s.id})
	if err != nil {
		return nil, err
	}
	return &fileReader{source: s, state: state}, nil
}

type fileReader struct {
	source *fileSource
	state  []byte
	closed atomic.Bool
}

func (r *fileReader) Len() int64    { return r.source.keys }
func (r *fileReader) State() []byte { return r.state }

func (r *fileReader) Close() error {
	r.closed.Store(true)
	return nil
}

func (r *fileReader) Read(ctx context.Context, from, to int64, yield func(string) error) error {
	if r.closed.Load() {
		return fmt.Errorf("read the key list: %w", os.ErrClosed)
	}
	if err := keylist.CheckRange(from, to, r.Len()); err != nil || from == to {
		return err
	}
	offset := r.source.index[from/indexEvery]
	records := bufio.NewReader(io.NewSectionReader(r.source.spool, offset, math.MaxInt64-offset))
	buf := make([]byte, keylist.MaxKeyBytes)
	for i := from - from%indexEvery; i < to; i++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		key, err := readRecord(records, buf)
		if err != nil {
			return fmt.Errorf("read key %d of the list: %w", i, err)
		}
		if i < from {
			continue
		}
		if err := yield(string(key)); err != nil {
			return err
		}
	}
	return nil
}

func readRecord(r io.Reader, buf []byte) ([]byte, error) {
	if _, err := io.ReadFull(r, buf[:2]); err != nil {
		return nil, err
	}
	key := buf[:binary.BigEndian.Uint16(buf)]
	_, err := io.ReadFull(r, key)
	return key, err
}
