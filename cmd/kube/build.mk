# A program of its own, so that no other start pays for loading libcurl and TLS.
$(call host_program,libexec/runtier/runtier-kube,kube,seccomp runtime,$(LIBRARIES) -lcurl -lwslay)

UNIT_SOURCES += cmd/kube/pod_status.c
