# A folder may depend only on those before it. Up to and including serving, none uses gRPC or
# protobuf, so that ThreadSanitizer can check them.
foreach(folder log store access scheduler session persistence serving repository
               api/common api/native api/open_inference api/web transport/tcp transport/grpc
               transport/http monitor main)
  add_subdirectory(${folder})
endforeach()
