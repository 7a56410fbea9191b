package job

import (
	"context"
	"errors"
	"fmt"
	"io"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/row"
)

// RowFault reports whether err may be the fault of one row, so that the job can go on without it.
// Any other error stops the job, to be resumed.
func RowFault(err error) bool { return bt.RowFault(err) }

// ScanSource reads ranges of the source. A row that cannot be read, such as one that is too large,
// comes as an entry with an error, and the scan goes on after it.
func (j *Job) ScanSource(ctx context.Context, ranges []row.Range, filter *pb.RowFilter) reader.Rows {
	s := &sourceRows{ctx: ctx, job: j, read: bt.Read{Ranges: ranges, Filter: filter, ReadOptions: j.Tables.Patient()}}
	s.scanner = j.Tables.Source.Scan(ctx, s.read)
	return s
}

type sourceRows struct {
	ctx     context.Context
	job     *Job
	read    bt.Read
	scanner *bt.Scanner // nil after a row was read alone
	entry   reader.Entry
}

func (s *sourceRows) Buffered() bool { return s.scanner != nil && s.scanner.Buffered() }

func (s *sourceRows) Close() {
	if s.scanner != nil {
		s.scanner.Close()
	}
	s.scanner = nil
}

// rest returns the ranges that lie after the last row.
func (s *sourceRows) rest() []row.Range {
	if s.entry.Key != "" {
		s.read.Ranges = row.Clip(s.read.Ranges, row.After(s.entry.Key, false))
	}
	return s.read.Ranges
}

func (s *sourceRows) Next() (*reader.Entry, error) {
	if s.scanner == nil {
		s.read.Ranges = s.rest()
		s.scanner = s.job.Tables.Source.Scan(s.ctx, s.read)
	}
	r, err := s.scanner.Next()
	for err == nil && meta.IsOnlyMarker(r) {
		r, err = s.scanner.Next()
	}
	switch {
	case err == nil:
		s.entry.Row = r
		s.entry.Err = nil
		return &s.entry, nil
	case errors.Is(err, io.EOF):
		return nil, io.EOF
	case RowFault(err):
		s.Close()
		return s.isolate()
	}
	return nil, fmt.Errorf("read %s: %w", s.job.Tables.Source.Name, err)
}

// isolate reads the next row alone. It may be a sound one that shared a response with the culprit.
func (s *sourceRows) isolate() (*reader.Entry, error) {
	j := s.job
	key, err := j.EdgeKey(s.ctx, j.Tables.Source, s.rest(), false)
	if err != nil {
		return nil, err
	}
	if key == "" {
		return nil, io.EOF
	}
	rows, err := j.Tables.ReadSource(s.ctx, []string{key}, bt.Read{ReadOptions: j.Tables.Patient()})
	if err != nil && !RowFault(err) {
		return nil, fmt.Errorf("read %s: %w", j.Tables.Source.Name, err)
	}
	s.entry = reader.Entry{Row: rows[0], Err: err}
	return &s.entry, nil
}

// A sample takes this much from each end of a job's rows.
const (
	sampleRows  = 25
	sampleBytes = 8 << 20
)

func (j *Job) validate(ctx context.Context) error {
	if j.spec.Validate == nil {
		return nil
	}
	ranges := j.ranges[Source]
	if j.list != nil {
		page := readPage(ctx, j.list, 0, min(j.list.Len(), sampleRows))
		if page.err != nil {
			return page.err
		}
		ranges = j.listed(page.keys)
	}
	var sample []row.Row
	for _, reversed := range []bool{false, true} {
		read := bt.Read{Ranges: ranges, Reversed: reversed, ReadOptions: j.Tables.Patient()}
		read.Page = sampleRows
		rows, size := 0, 0
		err := j.Tables.Source.Each(ctx, read, func(r row.Row) error {
			sample = append(sample, r.Clone())
			rows++
			size += r.Size()
			if rows == sampleRows || size > sampleBytes {
				return errEnough
			}
			return nil
		})
		if !errors.Is(err, errEnough) {
			if err != nil && !RowFault(err) {
				return fmt.Errorf("read %s: %w", j.Tables.Source.Name, err)
			}
			break
		}
		if !reversed {
			ranges = row.Clip(ranges, row.After(sample[len(sample)-1].Key, false))
		}
	}
	return j.spec.Validate(j, sample)
}
