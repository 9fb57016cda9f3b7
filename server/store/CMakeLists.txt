gruve_library(store PUBLIC gruve::tensor
  PRIVATE absl::flat_hash_map gruve::log Boost::headers OpenSSL::SSL PkgConfig::hiredis
          PkgConfig::sqlite)
# Only one thread uses each socket, so Asio needs no fences, which ThreadSanitizer rejects.
target_compile_definitions(gruve_store PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
