// NVRTC and hiprtc only wrap a source, with its target. g++ builds it for its first launch, and FOLDER keeps it.

namespace compiler {

// A misaligned address, an index past an array and a shift by a whole word end in a trap.
const std::string COMMAND = "g++ -std=c++17 -O1 -march=native -fno-strict-aliasing -fno-exceptions -fno-math-errno "
                            "-fsanitize=alignment,bounds,shift-exponent -fsanitize-undefined-trap-on-error -w -pipe "
                            "-fPIC -shared -nostdlib";
// NVRTC fuses products with sums. So does hiprtc, but g++ doesn't know how HIP's kernels forbid it.
const std::string FOR_CUDA = " -ffp-contract=fast -fexpensive-optimizations", FOR_HIP = " -ffp-contract=off";

struct Program {
    std::string source, code;
};

int compile(Program* program, int count, const char** options, const std::string& target_option) {
    std::string target;
    for (int i = 0; i < count; i++) {
        const std::string option = options[i];
        if (option.rfind(target_option, 0) == 0) target = option.substr(target_option.size());
        else demand(option == "-std=c++17" || option == "-O3", "the compiler was given an unknown option");
    }
    // Like a real one, it doesn't know the newest GPU.
    if (target == "sm_130") return 5;
    program->code = target + "\n" + program->source;
    return 0;
}

KernelInterface* build(const std::string& source, bool is_hip) {
    const std::string text = std::string(is_hip ? "#define STAND_IN_HIP\n" : "") +
                             "#include \"../before_kernel.h\"\n" + source + "#include \"../after_kernel.h\"\n";
    const std::string gcc = COMMAND + (is_hip ? FOR_HIP : FOR_CUDA);
    const size_t hash = std::hash<std::string>()(HEADERS_HASH + gcc + text);
    const std::string stem = FOLDER "/kernels/" + std::to_string(hash);
    const std::string library = stem + ".so", own = stem + "-" + std::to_string(getpid());
    if (access(library.c_str(), R_OK) != 0) {
        FILE* file = fopen((own + ".cpp").c_str(), "w");
        demand(file && fputs(text.c_str(), file) >= 0 && fclose(file) == 0, "a kernel's source can't be written");
        const std::string command = gcc + " '" + own + ".cpp' -o '" + own + "' -l:libm.so.6 -l:libc.so.6 -lgcc";
        demand(system(command.c_str()) == 0 && rename(own.c_str(), library.c_str()) == 0, "g++ can't build a kernel");
        remove((own + ".cpp").c_str());
    }
    void* handle = dlopen(library.c_str(), RTLD_NOW);
    if (!handle) demand(false, dlerror());
    return (KernelInterface*)dlsym(handle, "stand_in_kernel");
}

}  // namespace compiler

#define COMPILER_API(prefix, target_option)                                                                      \
    API prefix##Version(int* major, int* minor) { return *major = 13, *minor = 99, 0; }                          \
    API prefix##CreateProgram(compiler::Program** program, const char* source, const char*, int, void*, void*) { \
        return *program = new compiler::Program{source, ""}, 0;                                                  \
    }                                                                                                            \
    API prefix##CompileProgram(compiler::Program* program, int count, const char** options) {                    \
        return compiler::compile(program, count, options, target_option);                                        \
    }                                                                                                            \
    API prefix##GetProgramLogSize(compiler::Program*, size_t* size) { return *size = 1, 0; }                     \
    API prefix##GetProgramLog(compiler::Program*, char* log) { return *log = 0; }                                \
    API prefix##DestroyProgram(compiler::Program** program) { return delete *program, 0; }

#define PRODUCT_API(getter)                                                                                 \
    API getter##Size(compiler::Program* program, size_t* size) { return *size = program->code.size() + 1, 0; } \
    API getter(compiler::Program* program, char* code) { return strcpy(code, program->code.c_str()), 0; }

COMPILER_API(nvrtc, "--gpu-architecture=")
COMPILER_API(hiprtc, "--offload-arch=")
PRODUCT_API(nvrtcGetCUBIN)
PRODUCT_API(nvrtcGetPTX)
PRODUCT_API(hiprtcGetCode)
