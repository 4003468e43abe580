INPUT(libtensorplug.so.1)
