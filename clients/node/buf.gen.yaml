# Apart from the root template, whose other plugins would copy these options into their code.
version: v2
managed:
  enabled: true
  # These do not fit a JavaScript number.
  override:
    - { field_option: jstype, value: JS_STRING, field: corral.v1.Entry.version }
    - { field_option: jstype, value: JS_STRING, field: corral.v1.AcquireLeaseRequest.reject_version }
    - { field_option: jstype, value: JS_STRING, field: corral.v1.FillResponse.version }
    - { field_option: jstype, value: JS_STRING, field: corral.v1.PutRequest.if_version }
    - { field_option: jstype, value: JS_STRING, field: corral.v1.PutResponse.version }
    - { field_option: jstype, value: JS_STRING, field: corral.v1.IncrementResponse.value }
inputs:
  - directory: proto
    exclude_paths: [proto/corral/v1/admin.proto]
plugins:
  - local: clients/node/tools/node_modules/.bin/protoc-gen-ts_proto
    out: gen/node
    strategy: all
    opt:
      - env=node
      - useJsTypeOverride=true
      - outputServices=generic-definitions
      - outputJsonMethods=false
      - useExactTypes=false
      - comments=false
      - unrecognizedEnum=false
      - annotateFilesWithVersion=false
