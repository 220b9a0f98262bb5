"""The libraries export what the headers declare and nothing else, and the headers are sound."""

import re
import unittest

from commands import (
    CC,
    CXX,
    LIBRARIES,
    SOURCE,
    declared_functions,
    defined_symbols,
    dynamic_section,
    needs_beyond_the_c_runtime,
    run,
)
from skips import run_unittests

SHARED = LIBRARIES / "libtenon.so"
INCLUDE = SOURCE / "include"


def versioned_functions():
    script = (SOURCE / "cmake/tenon.map").read_text()
    nodes = re.findall(r"(TENON_[\d.]+) \{(.*?)\}", script, re.DOTALL)
    return {f"{name}@@{node}" for node, body in nodes for name in re.findall(r"tenon_\w+", body)}


class Symbols(unittest.TestCase):
    def test_version_script_lists_the_declared_functions(self):
        listed = {name.split("@")[0] for name in versioned_functions()}
        self.assertIn("tenon_version_string", listed)
        self.assertEqual(listed, declared_functions())

    def test_shared_library_exports_only_those_with_their_versions(self):
        self.assertEqual(defined_symbols(SHARED, "--dynamic"), versioned_functions())

    def test_static_library_has_no_other_global(self):
        self.assertEqual(defined_symbols(LIBRARIES / "libtenon.a"), declared_functions())

    def test_shared_library_has_its_soname_and_is_never_unloaded(self):
        section = dynamic_section(SHARED)
        self.assertIn("soname: [libtenon.so.1]", section)
        self.assertIn("NODELETE", section)

    def test_shared_library_needs_only_the_c_runtime(self):
        self.assertEqual(needs_beyond_the_c_runtime(SHARED), [])


class Headers(unittest.TestCase):
    def test_each_compiles_alone_as_c_and_cpp_with_no_padding(self):
        flags = ["-fsyntax-only", "-Werror", "-Wall", "-Wextra", "-Wpedantic", "-Wpadded"]
        languages = [(CC, "-xc", "-std=c99", "-Wstrict-prototypes"), (CXX, "-xc++", "-std=c++11")]
        for header in INCLUDE.rglob("*.h"):
            # Using each constant shows that it expands to a valid expression.
            constants = re.findall(
                r"^#define (?!TENON_API)(\w+) .", header.read_text(), re.MULTILINE
            )
            uses = "".join(f"(void)({name});" for name in constants)
            program = f"#include <{header.relative_to(INCLUDE)}>\n" * 2
            program += f"int main(void) {{ {uses} return 0; }}\n"
            for language in languages:
                with self.subTest(header=header.name, language=language[1]):
                    run(*language, *flags, "-I", INCLUDE, "-", input=program)

    def test_each_function_states_ownership_threads_and_errors(self):
        text = "".join(header.read_text() for header in INCLUDE.rglob("*.h"))
        comment = r"/\*\*((?:(?!\*/).)*)\*/\nTENON_API\n[\w ]+[ *](tenon_\w+)\("
        topics = {
            name: re.findall(r"^ \* (Ownership|Threads|Errors): \S", words, re.MULTILINE)
            for words, name in re.findall(comment, text, re.DOTALL)
        }
        stated = ["Ownership", "Threads", "Errors"]
        self.assertEqual([name for name in declared_functions() if topics.get(name) != stated], [])

    def test_each_function_takes_its_outputs_last_and_no_struct_by_value(self):
        code = run(CC, "-E", "-P", "-I", INCLUDE, INCLUDE / "tenon.h")
        structs = set(re.findall(r"typedef struct (\w+)", code))
        functions = dict(re.findall(r"\b(tenon_\w+)\((.*?)\);", code, re.DOTALL))
        self.assertEqual(set(functions), declared_functions())
        self.assertIn("tenon_chunk", structs)
        for function, parameters in functions.items():
            with self.subTest(function=function):
                names = re.findall(r"(\w+)(?:,|$)", parameters)
                outputs = [name.startswith("out_") for name in names if name != "capacity"]
                self.assertEqual(outputs, sorted(outputs))
                self.assertFalse(structs & set(re.findall(r"(\w+) \w", parameters)))

    def test_each_64_bit_constant_has_64_bits_in_c(self):
        code = "".join(module.read_text() for module in (SOURCE / "src/capi").rglob("*.rs"))
        # A plain number has its value in any type.
        wide = re.findall(r"^pub const (TENON_\w+): (?:[iu]64|usize) = (?![\d_]+;)", code, re.M)
        self.assertIn("TENON_WAIT_FOREVER", wide)
        claims = "".join(f'_Static_assert(sizeof({name}) == 8, "{name}");' for name in wide)
        program = f"#include <tenon.h>\n{claims}"
        run(CC, "-xc", "-fsyntax-only", "-Werror", "-I", INCLUDE, "-", input=program)

    def test_each_constant_is_declared_with_its_type_and_the_value_of_its_macro(self):
        text = "".join(header.read_text() for header in INCLUDE.glob("tenon/*.h"))
        names = re.findall(r"^#define (?!TENON_API)(\w+) .", text, re.MULTILINE)
        typed = re.findall(r"^static const (\w+) (\w+) = (\w+);\n#define \2 ", text, re.MULTILINE)
        self.assertIn(("tenon_status", "TENON_OK", "0"), typed)
        self.assertEqual([name for _, name, _ in typed], names)
        program = "#include <tenon.h>\n"
        for kind, name, value in typed:
            program += f"#if {name} != {value}\n#error {name}\n#endif\n"
            program += f'_Static_assert(({kind}){value} == {name}, "{name}");\n'
        run(CC, "-xc", "-fsyntax-only", "-Werror", "-I", INCLUDE, "-", input=program)

    def test_tenon_call_can_pass_the_arguments_of_each_function(self):
        code = run(CC, "-E", "-P", "-I", INCLUDE, INCLUDE / "tenon.h")
        words = {"void", "size_t", "int32_t", "uint32_t", "int64_t", "uint64_t"}
        words |= set(re.findall(r"typedef u?int(?:32|64)_t (tenon_\w+);", code))
        words |= set(re.findall(r"\(\*(tenon_\w+)\)", code))
        for function, text in re.findall(r"\b(tenon_\w+)\((.*?)\);", code, re.DOTALL):
            with self.subTest(function=function):
                parameters = text.split(",")
                self.assertLessEqual(len(parameters), 8)
                self.assertLessEqual({it.split()[0] for it in parameters if "*" not in it}, words)

    def test_comments_name_only_what_exists(self):
        text = "".join(header.read_text() for header in INCLUDE.rglob("*.h"))
        code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        # Comments also name environment variables, and what an unknown status is called.
        known = set(re.findall(r"\w+", code))
        known |= {"TENON_TRACE", "TENON_CHECK_MEMORY", "TENON_ERR_UNKNOWN"}
        named = set(re.findall(r"\b(?:tenon|TENON)_\w*[^\W_]\b", text))
        self.assertIn("tenon_pool_alloc", named)
        self.assertEqual(named - known, set())


if __name__ == "__main__":
    run_unittests()
