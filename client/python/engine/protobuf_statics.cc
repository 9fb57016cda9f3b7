// Keeps this module's protobuf apart from any other in the process, such as that in grpcio-tools.
//
// Debian's libprotobuf exports two of its lazily made objects as "unique" symbols, of which the
// loader keeps one for the whole process. Two releases of protobuf would then share objects whose
// layouts differ, and crash. The loader searches this module before the library, so these ordinary
// definitions of the pointers and their guards take the place of the unique ones.

#include <cstdint>

#pragma GCC visibility push(default)
namespace gruve::python {

void* shutdown_data asm("_ZZN6google8protobuf8internal12ShutdownData3getEvE4data");
uint64_t shutdown_data_guard asm("_ZGVZN6google8protobuf8internal12ShutdownData3getEvE4data");
void* empty_tables asm(
    "_ZZN6google8protobuf20FileDescriptorTables16GetEmptyInstanceEvE22file_descriptor_tables");
uint64_t empty_tables_guard asm(
    "_ZGVZN6google8protobuf20FileDescriptorTables16GetEmptyInstanceEvE22file_descriptor_tables");

}  // namespace gruve::python
#pragma GCC visibility pop
