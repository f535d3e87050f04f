apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {generateName: hello-}
spec:
  entrypoint: hello
  arguments: {parameters: [{name: word, value: hi}]}
  templates:
    - {name: hello, container: {image: busybox, command: ["true"]}}
