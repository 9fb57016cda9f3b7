gruve_library(access PUBLIC gruve::tensor PRIVATE gruve::log OpenSSL::SSL OpenSSL::Crypto)
