// The TensorFlow functions that Keras 2 records for expressions such as `a + b` and `x[:, -1]`.

#ifndef GRUVE_IMPORT_KERAS_TF_OPERATIONS_H_
#define GRUVE_IMPORT_KERAS_TF_OPERATIONS_H_

#include "gruve/import/json.h"

namespace gruve::keras {

// If `entry` is a TFOpLambda or SlicingOpLambda layer with a known function, rewrites it as the
// operation that Keras 3 records for the same expression. Leaves any other JSON as it is.
void RewriteTfOperation(Json& entry);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_TF_OPERATIONS_H_
