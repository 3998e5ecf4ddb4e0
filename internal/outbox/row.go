package outbox

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// These are the API's limits, and the clients' way round one of them.
const (
	maxName      = 1024
	maxNamespace = 64
	maxSettle    = time.Hour
	digestPrefix = "sha256:"
)

// The kinds of row.
const (
	kindKey = "key"
	kindTag = "tag"
	kindAll = "all"
)

var namespaceForm = regexp.MustCompile(fmt.Sprintf(`^[A-Za-z0-9._-]{1,%d}$`, maxNamespace))

// CheckNamespace says why the API would refuse a namespace.
func CheckNamespace(namespace string) error {
	if !namespaceForm.MatchString(namespace) {
		return fmt.Errorf("%q is not 1 to %d of A-Z, a-z, 0-9, '.', '_' and '-'", namespace, maxNamespace)
	}
	return nil
}

// action is what a row asks for, apart from its name. Rows with the same one share a call.
type action struct {
	namespace, kind string
	soft            bool
	settleMs        int64
}

// row is a row of the outbox.
type row struct {
	id int64
	action
	name []byte
}

// namespaceSQL is a row's namespace. As in the API, none means the default.
const namespaceSQL = "coalesce(nullif(namespace, ''), 'default')"

// rowColumns reads a bounded amount of each column, however much it holds.
func (d *Database) rowColumns() string {
	short := func(column string) string { return d.bytes(fmt.Sprintf("left(%s, %d)", column, maxNamespace+1)) }
	return strings.Join([]string{
		"id", short(namespaceSQL), short("coalesce(kind, '')"), "soft IS TRUE", "coalesce(settle_ms, 0)", d.name(),
	}, ", ")
}

func (r *row) fields() []any {
	return []any{&r.id, &r.namespace, &r.kind, &r.soft, &r.settleMs, &r.name}
}

// problem says why a row can never be applied, or is "".
func (r *row) problem() string {
	switch {
	case !namespaceForm.MatchString(r.namespace):
		return fmt.Sprintf("namespace is not 1 to %d of A-Z, a-z, 0-9, dot, underscore and hyphen", maxNamespace)
	case r.kind != kindKey && r.kind != kindTag && r.kind != kindAll:
		return "kind is not key, tag or all"
	case r.kind != kindAll && len(r.name) == 0:
		return "name is empty"
	case r.settleMs < 0 || r.settleMs > maxSettle.Milliseconds():
		return fmt.Sprintf("settle_ms is not from 0 to %d", maxSettle.Milliseconds())
	case r.kind == kindAll && r.settleMs > 0:
		return "settle_ms works for keys and tags, not with all"
	default:
		return ""
	}
}

// storedName is the name as clients send it. The database has already replaced a long one.
func (r *row) storedName() string {
	if utf8.Valid(r.name) {
		return string(r.name)
	}
	sum := sha256.Sum256(r.name)
	return digestPrefix + hex.EncodeToString(sum[:])
}

// request is the call for rows that share the action.
func (a action) request(rows []row) *corralv1.InvalidateRequest {
	request := &corralv1.InvalidateRequest{Namespace: a.namespace, All: a.kind == kindAll, Soft: a.soft, SettleMs: uint64(a.settleMs)}
	for _, r := range rows {
		switch a.kind {
		case kindKey:
			request.Keys = append(request.Keys, r.storedName())
		case kindTag:
			request.Tags = append(request.Tags, r.storedName())
		}
	}
	return request
}
