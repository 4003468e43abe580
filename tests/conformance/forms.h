// The forms that ops' arguments take. Each function gives a draft valid inputs
// and attributes from its lengths. families.cc says which op has which form.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_FORMS_H_
#define TENSORPLUG_TESTS_CONFORMANCE_FORMS_H_

#include "tests/conformance/draft.h"

namespace tp::conformance::form {

// Elementwise ops and creation.
void Unary(Draft& d);
void Broadcasting(Draft& d);
void Clip(Draft& d);
void Conversion(Draft& d);
void Creation(Draft& d);
void Range(Draft& d);
void Diagonals(Draft& d);

// Ops along axes.
void Reduction(Draft& d);
void AlongAxis(Draft& d);
void Fourier(Draft& d);
void Norm(Draft& d);
void Search(Draft& d);

// Products.
void MatrixProduct(Draft& d);
void VectorProduct(Draft& d);
void TensorProduct(Draft& d);
void QuantizedProduct(Draft& d);
void Convolution(Draft& d);
void Pool(Draft& d);
void Attention(Draft& d);
void Factorisation(Draft& d);

// Ops that move elements.
void Indexing(Draft& d);
void Slicing(Draft& d);
void Joining(Draft& d);
void Reordering(Draft& d);
void Expansion(Draft& d);
void Tiling(Draft& d);
void Padding(Draft& d);

}  // namespace tp::conformance::form

#endif  // TENSORPLUG_TESTS_CONFORMANCE_FORMS_H_
