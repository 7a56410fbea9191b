// Package versioned reads the JSON that is stored with the version of its format.
package versioned

import (
	"encoding/json"
	"errors"
	"fmt"
)

// Unmarshal is [json.Unmarshal] for a value whose field format must come out as 1 to latest. That is the
// first thing to be reported, as a later format need not fit value.
func Unmarshal(data []byte, value any, format *int, latest int) error {
	err := json.Unmarshal(data, value)
	switch {
	case *format > latest:
		return fmt.Errorf("it has format %d and this release reads up to format %d: upgrade btmigrate", *format, latest)
	case err != nil:
		return fmt.Errorf("it is malformed: %w", err)
	case *format < 1:
		return errors.New("it is malformed: it names no format")
	}
	return nil
}
