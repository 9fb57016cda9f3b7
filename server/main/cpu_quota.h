#ifndef GRUVE_MAIN_CPU_QUOTA_H_
#define GRUVE_MAIN_CPU_QUOTA_H_

namespace gruve {

// The cores that this process may run on, or its container's CPU quota rounded up, if that is less.
int UsableCores();

}  // namespace gruve

#endif  // GRUVE_MAIN_CPU_QUOTA_H_
