package main

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
)

func (g generator) service(service *protogen.Service) error {
	c := g.class(className(service.Desc)+"Stub", service.Desc, service.Comments.Leading,
		"Channel", "StatusException", "Stream")
	c.line("public function __construct(private readonly Channel $channel)")
	c.line("{")
	c.line("}")
	for _, method := range service.Methods {
		if method.Desc.IsStreamingClient() {
			return fmt.Errorf("%s: client streams are not supported", method.Desc.FullName())
		}
		if err := errors.Join(g.message(method.Input), g.message(method.Output)); err != nil {
			return err
		}
		c.blank()
		c.method(method)
	}
	c.close("}")
	return nil
}

func (c *class) method(method *protogen.Method) {
	name, response := string(method.Desc.Name()), className(method.Output.Desc)
	returns, timeout, call := response, "$timeoutSeconds", response+"::decode($this->channel->call("
	annotations := []string{"@param array<string, string> $metadata"}
	if method.Desc.IsStreamingServer() {
		returns, timeout, call = "Stream", "$connectTimeoutSeconds", "$this->channel->stream("
		annotations = append(annotations, "@return Stream<"+response+">")
	}

	c.doc(method.Comments.Leading, append(annotations, "@throws StatusException")...)
	c.open("public function %s(", strings.ToLower(name[:1])+name[1:])
	c.line("%s $request,", className(method.Input.Desc))
	c.line("float %s,", timeout)
	c.line(`#[\SensitiveParameter] array $metadata = [],`)
	c.depth--
	c.open("): %s {", returns)
	c.open("return %s", call)
	c.line("'/%s/%s',", method.Parent.Desc.FullName(), name)
	c.line("$request->encode(),")
	c.line("%s,", timeout)
	c.line("$metadata,")
	if method.Desc.IsStreamingServer() {
		c.line("%s::decode(...),", response)
		c.close(");")
	} else {
		c.close("));")
	}
	c.close("}")
}
