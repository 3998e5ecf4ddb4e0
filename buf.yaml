version: v2
modules:
  - path: proto
  - path: internal/stored/proto
lint:
  use:
    - STANDARD
    - COMMENTS
breaking:
  use:
    - FILE
