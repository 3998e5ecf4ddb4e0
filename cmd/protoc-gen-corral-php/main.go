// Command protoc-gen-corral-php generates the fast PHP stubs: one class for the
// service named by the "service" option, and one for each message and enum
// that it reaches. The classes need no descriptors and no extension, only
// Corral\Transport.
package main

import (
	"flag"
	"fmt"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	var options flag.FlagSet
	service := options.String("service", "", "full name of the service to generate")
	protogen.Options{ParamFunc: options.Set}.Run(func(plugin *protogen.Plugin) error {
		return generate(plugin, protoreflect.FullName(*service))
	})
}

func generate(plugin *protogen.Plugin, name protoreflect.FullName) error {
	plugin.SupportedFeatures = uint64(pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL)
	for _, file := range plugin.Files {
		for _, service := range file.Services {
			if service.Desc.FullName() == name {
				g := generator{plugin: plugin, done: map[protoreflect.FullName]bool{}}
				return g.service(service)
			}
		}
	}
	return fmt.Errorf("option service=%q names no service of the input", name)
}

// generator writes each class once.
type generator struct {
	plugin *protogen.Plugin
	done   map[protoreflect.FullName]bool
}

// claim reports whether the class of desc is still to be written.
func (g generator) claim(desc protoreflect.Descriptor) bool {
	first := !g.done[desc.FullName()]
	g.done[desc.FullName()] = true
	return first
}
