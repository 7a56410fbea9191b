package tenants

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/btmigrate/btmigrate/internal/base/keys"
)

// ErrPanic is wrapped by the error for a panic in a registered [Func].
var ErrPanic = errors.New("panic")

// Func works out a row's tenant from the values of the fields that migration.yaml gives it, as in
// `tenant: "{account(id)}"`. If ok is false the row has none, like a key that does not fit the template.
//
// It is called for every request. It must be safe for concurrent use, and give the same answer for the same values
// in every process and for as long as the table is in use.
type Func func(fields ...string) (tenant string, ok bool)

type registered struct {
	f       Func
	version int
}

var functions sync.Map // registered, by name

// Register makes a function available under a name. Raise the version whenever an answer changes. It is safe for
// concurrent use.
func Register(name string, version int, f Func) error {
	switch {
	case !keys.IsFunctionName(name):
		return fmt.Errorf("register tenant function %q: a name is up to 64 letters, digits, _ and -, "+
			"starts with a letter or _, and is neither hash nor reverse", name)
	case version < 0:
		return fmt.Errorf("register tenant function %q: version %d is negative", name, version)
	case f == nil:
		return fmt.Errorf("register tenant function %q: it is nil", name)
	}
	if _, taken := functions.LoadOrStore(name, registered{f: f, version: version}); taken {
		return fmt.Errorf("register tenant function %q: already registered", name)
	}
	return nil
}

// function is a hash, or a registered function.
type function struct {
	call keys.Call
	own  registered
}

func newFunction(text string) (*function, error) {
	call, err := keys.ParseCall(text)
	if err != nil {
		return nil, err
	}
	if call.Hash != nil {
		return &function{call: call}, nil
	}
	own, found := functions.Load(call.Name)
	if !found {
		return nil, fmt.Errorf("this program has no tenant function %q: build a migratectl whose main calls "+
			"tenants.Register and then cli.Main, and register it in every service that embeds the proxy", call.Name)
	}
	return &function{call: call, own: own.(registered)}, nil //nolint:forcetypeassert // nothing else is stored
}

// of returns the tenant for the values at some indexes of v.
func (f *function) of(v *keys.Values, at []int) (tenant string, ok bool, err error) {
	if f.call.Hash != nil {
		return f.call.Hash.Salt(v, at), true, nil
	}
	fields := make([]string, len(at))
	for i, index := range at {
		fields[i] = v[index]
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("tenant function %s of %.200q: %w: %v", f.call.Name, fields, ErrPanic, p)
		}
	}()
	tenant, ok = f.own.f(fields...)
	if !ok {
		return "", false, nil
	}
	if len(tenant) > keys.MaxKey {
		return "", false, fmt.Errorf("tenant function %s of %.200q: the name has %d bytes, and the limit is %d",
			f.call.Name, fields, len(tenant), keys.MaxKey)
	}
	return tenant, true, nil
}

func (f *function) check(tenant string) error {
	if len(tenant) > keys.MaxKey {
		return fmt.Errorf("a name has at most %d bytes", keys.MaxKey)
	}
	if hash := f.call.Hash; hash != nil && !slices.Contains(hash.Salts, tenant) {
		return fmt.Errorf("the tenants of %s are %s to %s", hash, hash.Salts[0], hash.Salts[len(hash.Salts)-1])
	}
	return nil
}

func (f *function) String() string {
	if f.call.Hash != nil {
		return f.call.String()
	}
	return fmt.Sprintf("%s version %d", f.call, f.own.version)
}
