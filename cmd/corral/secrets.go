package main

import "strings"

// withoutSecrets hides the arguments that may hold a secret. The parser quotes
// one that it finds in the wrong place, as after a flag whose variable was unset.
func withoutSecrets(message string, args []string) string {
	for _, arg := range args {
		flag, value, _ := strings.Cut(arg, "=")
		secret := value
		if !strings.EqualFold(strings.TrimLeft(flag, "-"), "token") {
			_, secret, _ = strings.Cut(arg, "://")
		}
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "[hidden]")
		}
	}
	return message
}
