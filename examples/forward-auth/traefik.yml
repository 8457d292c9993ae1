# Traefik on port 8080, in front of an application on port 3000, asking Headgate about every request.
#
#     traefik --entrypoints.web.address=127.0.0.1:8080 --providers.file.filename=traefik.yml \
#         --global.checknewversion=false --global.sendanonymoususage=false

http:
  routers:
    # The tenant. Here it follows from the site; never take it from a header that the client can set.
    acme:
      rule: Host(`acme.example.com`)
      middlewares: [distrust-client, tenant-acme, headgate]
      service: app
    others:
      rule: PathPrefix(`/`)
      priority: 1
      middlewares: [distrust-client, headgate]
      service: app

  middlewares:
    # An empty value removes the header. Traefik overwrites X-Forwarded-For, -Method, -Uri and -Host itself.
    distrust-client:
      headers:
        customRequestHeaders:
          X-Org-Id: ""
          X-Forwarded-Content-Length: ""
          Headgate-Key: ""
    tenant-acme:
      headers:
        customRequestHeaders:
          X-Org-Id: acme
    headgate:
      forwardAuth:
        address: http://127.0.0.1:7600/v1/auth
        trustForwardHeader: false
        maxResponseBodySize: 4096

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
