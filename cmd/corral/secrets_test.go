package main

import (
	"strings"
	"testing"
)

func TestAMisplacedSecretIsNotRepeated(t *testing.T) {
	for _, line := range []string{
		"serve --min-replicas --valkey=valkey://:s3cret@127.0.0.1:1",
		"serve valkey://:s3cret@127.0.0.1:1",
		"serve --listen --token=s3cret",
		"get k --token -s3cret",
	} {
		if err := run(t.Context(), strings.Fields(line)); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", line, err)
		}
	}
}
