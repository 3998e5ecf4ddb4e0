// Package refresh says when a value is fresh, stale or due for a rebuild, and
// how long a failing origin is left alone. It is pure: times, in milliseconds,
// and random draws are arguments.
//
// It is part of the server's insides, not API, and may change in any release.
package refresh
