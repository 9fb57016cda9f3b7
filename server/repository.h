#include "gruve/repository/repository.h"
