// Picks a kernel among the functions of its name, which can be those of the math library.
namespace __cutask { template <class... _Types> auto __pick(void (*)(_Types...)) -> void (*)(_Types...); }

// With its scope named, a kernel is not confused with what `using namespace std` brings in. A macro can have named it.
#ifdef __CUTASK_BARE
#define __CUTASK_GLOBAL
#else
#define __CUTASK_GLOBAL ::
#endif

// Names with internal linkage are made from the first external definition, or else from the process's id.
extern "C" __device__ void __cutask_first() {}
