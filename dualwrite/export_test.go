package dualwrite

// Forward is the sidecar's path for pending tenants, for tests on virtual time, which can have no socket.
var Forward = (*Proxy).forward
