$(call embedders,cmd/front/response.c): docs/openapi.json

UNIT_SOURCES += cmd/front/port_http.c cmd/front/port_reply.c

$(call host_program,libexec/runtier/runtier-front,front,server seccomp runtime,$(LIBRARIES) -lmicrohttpd -lgnutls)
