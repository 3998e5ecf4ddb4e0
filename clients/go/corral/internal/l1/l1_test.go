package l1

import (
	"strconv"
	"testing"
	"time"
)

func TestCopiesAndTheirTagIndexStayWithinTheBound(t *testing.T) {
	const maxBytes, size = 100_000, 1000
	c := New[int](maxBytes)
	c.Trust(Now() + time.Hour)
	for i := range 5000 {
		key := strconv.Itoa(i % 2500)
		c.Admit(&Copy[int]{Key: key, Tags: []string{"all", strconv.Itoa(i)}, Size: size, Expires: Now() + time.Hour}, c.Mark())
	}
	c.Admit(&Copy[int]{Key: "huge", Tags: []string{"huge"}, Size: 2 * maxBytes}, c.Mark())
	c.copies.CleanUp()
	held := c.copies.EstimatedSize()
	if held == 0 || held > maxBytes/size || len(c.tagged) != held+1 || len(c.tagged["all"]) != held {
		t.Fatalf("%d copies, %d tags, %d under the common tag", held, len(c.tagged), len(c.tagged["all"]))
	}
	c.Drop(nil, []string{"all"}, false)
	if c.copies.EstimatedSize() != 0 || len(c.tagged) != 0 {
		t.Fatalf("%d copies and %d tags are left", c.copies.EstimatedSize(), len(c.tagged))
	}
}
