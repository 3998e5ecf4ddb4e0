package terminal

import (
	"os"
	"strconv"

	"golang.org/x/term"
)

// narrowest is the least width that Shorten cuts to.
const narrowest = 20

// Width is $COLUMNS, or else the terminal's width. It is 0 for a pipe or a file.
func Width(file *os.File) int {
	if columns, err := strconv.Atoi(os.Getenv("COLUMNS")); err == nil && columns > 0 {
		return columns
	}
	columns, _, _ := term.GetSize(int(file.Fd())) // It is 0 after an error.
	return columns
}

// Shorten cuts the middle out of each name that is longer than width. Names that
// would then look alike, though they differ, are left whole.
func Shorten(names []string, width int) []string {
	width = max(width, narrowest)
	short := make([]string, len(names))
	first, shared := map[string]string{}, map[string]bool{}
	for i, name := range names {
		short[i] = name
		if runes := []rune(name); len(runes) > width {
			head := (width - 1) / 2
			short[i] = string(runes[:head]) + "…" + string(runes[len(runes)-(width-1-head):])
		}
		if other, seen := first[short[i]]; !seen {
			first[short[i]] = name
		} else if other != name {
			shared[short[i]] = true
		}
	}
	for i, name := range names {
		if shared[short[i]] {
			short[i] = name
		}
	}
	return short
}
