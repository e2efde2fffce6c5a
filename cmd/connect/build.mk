# A program of its own, so that a local job's start never pays for loading libcurl and TLS.
$(call host_program,libexec/runtier/runtier-connect,connect,runtime,$(LIBRARIES) -lcurl)
