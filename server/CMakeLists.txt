add_subdirectory(log)
add_subdirectory(store)
add_subdirectory(session)
add_subdirectory(access)
add_subdirectory(rpc)
add_subdirectory(repository)
add_subdirectory(open_inference)
add_subdirectory(monitor)
add_subdirectory(service)
add_subdirectory(main)

# The handlers of the native API.
gruve_library(server PUBLIC gruve::rpc gruve::repository PRIVATE gruve::describe gruve::log)
