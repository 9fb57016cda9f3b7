gruve_library(access PUBLIC gruve::tensor PRIVATE OpenSSL::SSL OpenSSL::Crypto)
