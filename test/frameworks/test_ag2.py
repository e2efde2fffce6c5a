import unittest

from ag2.tools.code import CodeEnvironment, CodeRunResult
from runtier.ag2 import RuntierEnvironment
from support import ON_GVISOR, Case


class Environment(Case, unittest.IsolatedAsyncioTestCase):
    async def test_it_is_a_code_environment(self):
        async with RuntierEnvironment(role="coder") as environment:
            self.assertIsInstance(environment, CodeEnvironment)
            self.assertEqual(environment.supported_languages, ("python", "bash", "javascript"))
            self.assertEqual(await environment.run(f"{ON_GVISOR}; exit(3)", "python"), CodeRunResult("True\n", 3))

    def test_the_example(self):
        self.assertIn("The answer is 42", self.example("with_ag2.py"))
