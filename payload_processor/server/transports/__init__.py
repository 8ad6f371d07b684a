"""What carries ext_proc messages: grpcio or the direct transport, with TLS and reflection."""
