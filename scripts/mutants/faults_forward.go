package main

const forwardFile = "internal/protocol/writer/verbatim.go"

// forwardFaults take out the rules for writes that the sidecar passes on without decoding them.
var forwardFaults = []fault{
	{name: "a bulk write forwarded for its first key", pkg: proxyPackage, test: "TestOnlyPendingTenantsWritesAreForwarded",
		edits: []edit{{forwardFile, "for _, key := range keys {", "if ON { keys = keys[:1] }; OLD"}}},
	{name: "a forwarded write in doubt that leaves its flight", pkg: proxyPackage,
		test:  "TestAForwardedWriteInDoubtStaysInFlight",
		edits: []edit{{forwardFile, "end(definite)", "end(definite || ON)"}}},
}
