package config

import (
	"cmp"
	"maps"
	"slices"
)

// ReadProfile names the app profiles through which a caller reads. An empty one stands for the default.
type ReadProfile struct {
	// Source is the app profile for reads of the source.
	Source string `yaml:"source"`
	// Target is the app profile for reads of the target.
	Target string `yaml:"target"`
}

// ReadProfileOf returns the app profiles for the reads of a caller that asks for the given one.
func (c Config) ReadProfileOf(caller string) ReadProfile {
	p := ReadProfile{Source: cmp.Or(caller, c.Source.AppProfile), Target: c.Target.AppProfile}
	if p.Source != c.Source.AppProfile && c.Source.InstanceName() == c.Target.InstanceName() {
		p.Target = p.Source
	}
	mapped := c.ReadProfiles[cmp.Or(caller, c.Source.AppProfile, "default")]
	return ReadProfile{Source: cmp.Or(mapped.Source, p.Source), Target: cmp.Or(mapped.Target, p.Target)}
}

func (c Config) validateReadProfiles() error {
	for _, caller := range slices.Sorted(maps.Keys(c.ReadProfiles)) {
		p := c.ReadProfiles[caller]
		err := cmp.Or(
			checkID("read_profiles", caller, idSyntax, idRule),
			checkID("read_profiles."+caller+".source", cmp.Or(p.Source, caller), idSyntax, idRule),
			checkID("read_profiles."+caller+".target", cmp.Or(p.Target, caller), idSyntax, idRule),
		)
		if err != nil {
			return err
		}
	}
	return nil
}
