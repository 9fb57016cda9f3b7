gruve_library(access PUBLIC gruve::tensor PRIVATE OpenSSL::Crypto)
