// Type tests for the generated signature check. They follow the user's source, so they use no
// header, and only reserved names that the user's macros leave alone.
namespace __cutask {
enum __class { __other, __sint, __uint, __plain_char, __boolean, __floating, __named, __record };

template <__class _Class> struct __is { static constexpr __class __value = _Class; };
template <bool _Value> struct __truth { static constexpr bool __value = _Value; };

template <class _Type, bool = __is_enum(_Type)>
struct __class_of : __is<__is_class(_Type) || __is_union(_Type) ? __record : __other> {};
template <class _Type> struct __class_of<_Type, true> : __class_of<__underlying_type(_Type)> {};
template <class _Type, decltype(sizeof 0) _Len> struct __class_of<_Type[_Len], false> : __is<__record> {};
template <> struct __class_of<bool> : __is<__boolean> {};
template <> struct __class_of<char> : __is<__plain_char> {};
template <> struct __class_of<signed char> : __is<__sint> {};
template <> struct __class_of<short> : __is<__sint> {};
template <> struct __class_of<int> : __is<__sint> {};
template <> struct __class_of<long> : __is<__sint> {};
template <> struct __class_of<long long> : __is<__sint> {};
template <> struct __class_of<__int128> : __is<__sint> {};
template <> struct __class_of<unsigned char> : __is<__uint> {};
template <> struct __class_of<unsigned short> : __is<__uint> {};
template <> struct __class_of<unsigned> : __is<__uint> {};
template <> struct __class_of<unsigned long> : __is<__uint> {};
template <> struct __class_of<unsigned long long> : __is<__uint> {};
template <> struct __class_of<unsigned __int128> : __is<__uint> {};
template <> struct __class_of<char16_t> : __is<__uint> {};
template <> struct __class_of<char32_t> : __is<__uint> {};
template <> struct __class_of<float> : __is<__floating> {};
template <> struct __class_of<double> : __is<__floating> {};

template <class _Type> struct __plain : __truth<false> { using __type = _Type; };
template <class _Type> struct __plain<volatile _Type> : __plain<_Type> {};
template <class _Type> struct __plain<const _Type> : __truth<true> { using __type = _Type; };
template <class _Type> struct __plain<const volatile _Type> : __plain<const _Type> {};
template <class _Type> using __is_constant = __truth<__plain<_Type>::__value>;

template <class _Left, class _Right> struct __same : __truth<false> {};
template <class _Type> struct __same<_Type, _Type> : __truth<true> {};

// What a Rust type stands for: any type of a class, or with `_Exact` that one struct.
template <__class _Class, int _Size, class _Exact = void> struct __rust {
    template <class _Type, __class _Found = __class_of<_Type>::__value, bool = _Found == __other>
    struct __test : __truth<sizeof(_Type) == _Size &&
                            (_Found == _Class || __same<_Type, _Exact>::__value ||
                             (_Found == __plain_char && (_Class == __sint || _Class == __uint)))> {};
    template <class _Type, __class _Found> struct __test<_Type, _Found, true> : __truth<false> {};
};

template <class _Type, class _Rust>
struct __scalar : __truth<_Rust::template __test<typename __plain<_Type>::__type>::__value> {};

template <class _Type, class _Rust, bool _Untyped> struct __pointer : __truth<false> {};
template <class _Type, class _Rust, bool _Untyped>
struct __pointer<_Type*, _Rust, _Untyped>
    : __truth<__scalar<_Type, _Rust>::__value ||
              (_Untyped && __same<typename __plain<_Type>::__type, void>::__value)> {};

// True of what is no pointer, which the test above reports.
template <class _Type, bool _Const> struct __access : __truth<true> {};
template <class _Type, bool _Const>
struct __access<_Type*, _Const> : __truth<__is_constant<_Type>::__value == _Const> {};

template <class _Type, class _Rust> struct __variable : __scalar<_Type, _Rust> {};
template <class _Type, decltype(sizeof 0) _Len, class _Rust>
struct __variable<_Type[_Len], _Rust>
    : __truth<__scalar<_Type[_Len], _Rust>::__value || __variable<_Type, _Rust>::__value> {};
template <class _Type> struct __writable : __truth<!__is_constant<_Type>::__value> {};

// What a type is, holds or points to.
template <class _Type> struct __innermost : __plain<_Type> {};
template <class _Type, decltype(sizeof 0) _Len> struct __innermost<_Type[_Len]> : __innermost<_Type> {};
template <class _Type> struct __inner : __innermost<_Type> {};
template <class _Type> struct __inner<_Type*> : __innermost<_Type> {};

template <class _Type> struct __as_field { using __type = _Type; };
template <class _Type> struct __as_field<_Type*> { using __type = unsigned long; };
template <class _Type> struct __as_field<_Type* __restrict__> { using __type = unsigned long; };

// An array in Rust also stands for a vector type, an integer for a pointer, and an unknown type for anything.
template <class _Type, class _Rust, int _Size, bool _Array, class _Element = typename __as_field<typename __innermost<_Type>::__type>::__type>
struct __field : __truth<sizeof(_Type) == _Size &&
                         (__scalar<_Element, _Rust>::__value || __same<_Rust, __rust<__record, _Size>>::__value ||
                          (_Array && __class_of<_Element>::__value == __record))> {};

#ifdef __CUDACC_RTC__
#define __CUTASK_OFFSET(__name, ...) int(__INTADDR__(&((__VA_ARGS__*)0)->__name))
#else
#define __CUTASK_OFFSET(__name, ...) int(__builtin_offsetof(__VA_ARGS__, __name))
#endif

template <class... _Types> struct __list { static constexpr int __count = sizeof...(_Types); };
template <class... _Types> __device__ __list<_Types...> __parameters(void (*)(_Types...));

template <class _Type> struct __unrestricted { using __type = _Type; };
template <class _Type> struct __unrestricted<_Type* __restrict__> { using __type = _Type*; };

template <int _Index, class _List> struct __at { using __type = void; };
template <class _Head, class... _Tail> struct __at<0, __list<_Head, _Tail...>> : __unrestricted<_Head> {};
template <int _Index, class _Head, class... _Tail>
struct __at<_Index, __list<_Head, _Tail...>> : __at<_Index - 1, __list<_Tail...>> {};

// Asking a failed check for `__ok` makes the compiler spell out what was found.
template <bool _Ok, class _Found> struct __check {};
template <class _Found> struct __check<true, _Found> { static constexpr bool __ok = true; };
template <bool _Ok, int _Found> struct __check_count {};
template <int _Found> struct __check_count<true, _Found> { static constexpr bool __ok = true; };
}
