# With a Ray cluster up, and this folder in PYTHONPATH on every node: serve run serve.yaml
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
  keep_alive_timeout_s: 120
  request_timeout_s: 120
logging_config:
  enable_access_log: false
applications:
  - name: edge-server
    route_prefix: /
    import_path: replicas:build
    # Any keys of edge-server's configuration file. Paths must exist on every node.
    args:
      model: mobilenet-v2
    deployments:
      - name: EdgeServer
        num_replicas: 2
        ray_actor_options:
          num_cpus: 1
        # High, so that requests wait in the app's own queue, which prices the wait and sheds load.
        max_ongoing_requests: 1024
        max_queued_requests: 1024
        health_check_period_s: 2
        health_check_timeout_s: 10
