$(call embedders,cmd/front/answer.c): docs/openapi.json

$(call host_program,libexec/runtier/runtier-front,front,server seccomp runtime,$(LIBRARIES) -lmicrohttpd)
