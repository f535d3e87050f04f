pipeline_scripts:
  - {name: steps, path: chain, copies: 2, params: {length: 2, seconds: 0}}
  - path: fail
  - {name: absent, path: absent.py}
