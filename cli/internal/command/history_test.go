package command

import "github.com/btmigrate/btmigrate/internal/observe"

var entryInWords = observe.InWords
