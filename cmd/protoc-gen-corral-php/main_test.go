package main

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

// run generates the service t.S, whose one method has the given options and
// takes a message with the given field.
func run(t *testing.T, service protoreflect.FullName, field, method string) (map[string]string, error) {
	t.Helper()
	var request pluginpb.CodeGeneratorRequest
	err := prototext.Unmarshal([]byte(`file_to_generate: "t.proto" proto_file {
		name: "t.proto" package: "t" syntax: "proto3" options { go_package: "example.com/t" }
		message_type { name: "Request" field { name: "some_field" json_name: "someField" number: 16 `+field+` } }
		message_type { name: "Unreached" field { name: "f" number: 1 type: TYPE_FLOAT } }
		enum_type { name: "TwoWords" value { name: "TWO_WORDS_NONE" number: 0 } }
		service { name: "S" method { name: "Do" input_type: ".t.Request" output_type: ".t.Request" `+method+` } }
	}`), &request)
	if err != nil {
		t.Fatal(err)
	}
	plugin, err := protogen.Options{}.New(&request)
	if err != nil {
		t.Fatal(err)
	}
	err = generate(plugin, service)
	files := map[string]string{}
	for _, file := range plugin.Response().GetFile() {
		files[file.GetName()] = file.GetContent()
	}
	return files, err
}

func TestOnlyWhatTheServiceReachesIsGenerated(t *testing.T) {
	files, err := run(t, "t.S", `type: TYPE_ENUM type_name: ".t.TwoWords"`, "")
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"SStub.php":    "'/t.S/Do'",
		"Request.php":  `$bytes .= "\x80\x01" . Wire::int32($this->someField, 'some_field');`,
		"TwoWords.php": "public const NONE = 0;",
	}
	if len(files) != len(want) {
		t.Errorf("got %d files, want %d", len(files), len(want))
	}
	for name, text := range want {
		if !strings.Contains(files[name], text) {
			t.Errorf("%s lacks %s:\n%s", name, text, files[name])
		}
	}
}

func TestWhatCannotBeGeneratedIsRefusedByName(t *testing.T) {
	for _, c := range []struct {
		service             protoreflect.FullName
		field, method, want string
	}{
		{"t.Other", "type: TYPE_BOOL", "", `"t.Other" names no service`},
		{"t.S", "type: TYPE_FLOAT", "", "t.Request.some_field: float is not supported"},
		{"t.S", "type: TYPE_INT64 label: LABEL_REPEATED", "", "t.Request.some_field: repeated int64 is not supported"},
		{"t.S", "type: TYPE_BOOL", "client_streaming: true", "t.S.Do: client streams are not supported"},
	} {
		if _, err := run(t, c.service, c.field, c.method); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}
