gruve_program(example-infer SOURCES infer.cc LINK gruve::client)
gruve_program(example-stream SOURCES stream.cc LINK gruve::client)
gruve_program(example-embed SOURCES embed.cc LINK gruve::gru)
gruve_program(example-resume SOURCES resume.cc LINK gruve::client)
