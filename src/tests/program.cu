uint32_t mix(uint32_t a, uint32_t b) { return ((a << 5 | a >> 27) ^ b) * 0x9e3779b1u + 1; }

template <bool Keeps>
__global__ void blend(uint32_t micros, uint32_t salt, const uint32_t* a, size_t na, const uint32_t* b,
                      size_t nb, uint32_t* to, size_t n) {
    linger(micros);
    size_t i = position();
    if (i < n && na > 0 && nb > 0) to[i] = mix(mix(Keeps ? to[i] ^ salt : salt, a[i % na]), b[i % nb]);
}

__global__ void tick(uint32_t micros, uint32_t salt, size_t address) {
    uint32_t* word = (uint32_t*)address;
    linger(micros);
    *word = mix(*word, salt);
}

__global__ void peek(uint32_t micros, size_t address, uint32_t* to, size_t n) {
    linger(micros);
    if (position() < n) to[position()] = mix(to[position()], *(uint32_t*)address);
}
