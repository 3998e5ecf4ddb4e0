// Package corral is the Go client of Corral, a cache that lets one caller in the
// whole fleet rebuild a key while the others get a stale value or wait.
//
// [Connect] once, make a [Cache] for each type of value, and read through it
// with [Cache.Fetch]. After a change to the origin has been committed, call
// [Client.InvalidateKeys] or [Client.InvalidateTags].
//
// Everything here is safe for concurrent use, except an [Item].
package corral
