package config

import (
	"cmp"
	"strings"
	"time"
)

// Hours are the working hours in which a rollout moves tenants.
type Hours struct {
	// Days are names such as "mon" or "Monday". None means every day.
	Days []string `yaml:"days"`
	// From is a time such as "09:00", by default the start of the day.
	From string `yaml:"from"`
	// To is by default the end of the day. If it is before From, the hours run past midnight and belong to
	// the day on which they start.
	To string `yaml:"to"`
	// Zone is an IANA name such as "Europe/Paris". It defaults to UTC.
	Zone string `yaml:"zone"`
}

const minutesPerDay = 24 * 60

// schedule is Hours, parsed.
type schedule struct {
	closed   [7]bool // by time.Weekday
	from, to int     // minutes after the midnight that starts the day
	zone     *time.Location
}

// Next returns now if it lies within the hours, and otherwise the time at which they next begin.
// Hours that [Config.Resolved] would refuse never begin: Next is then always a week away.
func (h Hours) Next(now time.Time) time.Time {
	if s, err := h.schedule(); err == nil {
		year, month, today := now.In(s.zone).Date()
		// Yesterday's hours may still be running, and a change of clocks may skip a week's only ones.
		for day := today - 1; day <= today+14; day++ {
			opens := time.Date(year, month, day, 0, s.from, 0, 0, s.zone)
			closes := time.Date(year, month, day, 0, s.to, 0, 0, s.zone)
			switch {
			case s.closed[time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Weekday()]:
			case !now.Before(closes) || !opens.Before(closes):
			case now.Before(opens):
				return opens
			default:
				return now
			}
		}
	}
	return now.AddDate(0, 0, 7)
}

func (h Hours) schedule() (schedule, error) {
	const path = "rollout.hours"
	var s schedule
	for i := range s.closed {
		s.closed[i] = len(h.Days) > 0
	}
	for _, name := range h.Days {
		day, ok := weekday(name)
		if !ok {
			return s, problemf(path+".days", "%.80q is not a day: list them as [mon, tue, wed, thu, fri]", name)
		}
		s.closed[day] = false
	}
	from, fromOK := minuteOfDay(cmp.Or(h.From, "00:00"))
	to, toOK := minuteOfDay(cmp.Or(h.To, "24:00"))
	zone, zoneErr := time.LoadLocation(h.Zone)
	s.from = from
	s.to = to
	s.zone = zone
	if to < from {
		s.to += minutesPerDay
	}
	return s, cmp.Or(
		check(fromOK && from < minutesPerDay, path+".from", "%.80q is not a time from 00:00 to 23:59", h.From),
		check(toOK, path+".to", "%.80q is not a time from 00:00 to 24:00", h.To),
		check(from != to, path+".to", "is the same as from; leave both out for the whole day"),
		check(zoneErr == nil, path+".zone", "%.80q is not a time zone known here: use a name such as Europe/Paris or UTC",
			h.Zone),
	)
}

func weekday(name string) (time.Weekday, bool) {
	for day := time.Sunday; day <= time.Saturday; day++ {
		if full := day.String(); strings.EqualFold(name, full) || strings.EqualFold(name, full[:3]) {
			return day, true
		}
	}
	return 0, false
}

func minuteOfDay(text string) (int, bool) {
	if text == "24:00" {
		return minutesPerDay, true
	}
	t, err := time.Parse("15:04", text)
	return t.Hour()*60 + t.Minute(), err == nil
}
