from autogen.coding import CodeExecutor
from runtier.ag2 import RuntierCodeExecutor
from support import ON_GVISOR, Case


class Executor(Case):
    def test_it_is_a_code_executor(self):
        with RuntierCodeExecutor(role="coder") as executor:
            self.assertIsInstance(executor, CodeExecutor)
            blocks = executor.code_extractor.extract_code_blocks(f"```python\n# filename: a.py\n{ON_GVISOR}\n```")
            result = executor.execute_code_blocks(blocks)
            self.assertEqual((result.output, result.code_file), ("True\n", str(executor.work_dir / "a.py")))
            executor.restart()
            blocks = executor.code_extractor.extract_code_blocks("```sh\npython3 a.py\n```")
            self.assertEqual(executor.execute_code_blocks(blocks).output, "True\n")

    def test_the_example(self):
        self.assertIn("The answer is 42", self.example("with_ag2_classic.py"))
