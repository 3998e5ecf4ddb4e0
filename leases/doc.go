// Package leases holds a key's record, the rules that change it, and the
// Coordinator that applies them to a store.
//
// The rules are in the files named rule_*.go. Each is a pure function of a
// record, a request and a moment, so every store shares them. The other files
// do the I/O and the waiting. docs/architecture.md numbers the fencing rules
// that comments here refer to.
//
// The package is part of the server's insides, not API, and may change in any
// release. It expects requests that the server has validated.
package leases
