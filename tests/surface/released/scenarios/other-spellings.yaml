stages: [{duration: 30 sec, scale: 2x}, {duration: 1 hr, scale: x0.5}]
pipelines: {file: .\hello.yaml}
load: {start_run: 1/s}
find: Pod Startup
abort: off
cleanup: yes
