package config_test

import (
	"fmt"

	"github.com/btmigrate/btmigrate/config"
)

func ExampleParse() {
	_, err := config.Parse([]byte("name: users\ngates: {sook: 1h}"))
	fmt.Println(err)
	// Output: line 2: gates: unknown key "sook"; did you mean "soak"?
}

func ExampleConfig_Resolved() {
	cfg, err := config.Config{
		Name:   "users",
		Source: config.Table{Project: "acme", Instance: "main", Table: "users_v1"},
		Target: config.Table{Project: "acme", Instance: "next", Table: "users_v2"},
		Key:    "{tenant}#{user}#{period}",
	}.Resolved()
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(cfg.Layout.Kind, cfg.Gates.Soak, cfg.Control.Name())
	// Output: copy 10m0s projects/acme/instances/main/tables/users_control
}
