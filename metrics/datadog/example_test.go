package datadog_test

import (
	"fmt"
	"log"
	"net"
	"regexp"

	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/metrics/datadog"
)

func ExampleNew() {
	agent, err := net.ListenPacket("udp", "127.0.0.1:0") // stands in for the Agent
	if err != nil {
		log.Fatal(err)
	}
	defer agent.Close()

	sink, err := datadog.New(datadog.Options{Addr: agent.LocalAddr().String()})
	if err != nil {
		log.Fatal(err)
	}
	sink.Count(metrics.ShadowCompared, 3, metrics.Tag{Key: metrics.TagTenant, Value: "acme"})
	sink.Close()

	packet := make([]byte, 1500)
	n, _, err := agent.ReadFrom(packet)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", regexp.MustCompile(`^[^#]*|tenant:\w+`).FindAll(packet[:n], -1))
	// Output: [btmigrate.shadow.compared:3|c| tenant:acme]
}
