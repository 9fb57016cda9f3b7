gruve_library(transport/http
  PUBLIC gruve::api_common gruve::transport_tcp
  PRIVATE gruve::log Boost::headers OpenSSL::SSL absl::any_invocable)
target_compile_definitions(gruve_transport_http PRIVATE BOOST_BEAST_USE_STD_STRING_VIEW)
