// Show prints the version that it was linked with.
package main

import "github.com/corral-cache/corral/internal/version"

func main() { println(version.String()) }
