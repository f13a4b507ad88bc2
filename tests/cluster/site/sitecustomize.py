"""Ray learns its own address from the route to a public name server. These hosts use the route to "login"."""

import sys
from importlib.machinery import PathFinder


class LoginAsNameServer:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_redirect(module):
            execute(module)
            own_address = module.node_ip_address_from_perspective
            module.node_ip_address_from_perspective = lambda address=None: own_address(
                address or "10.77.0.1:53"
            )

        spec.loader.exec_module = execute_and_redirect
        return spec


sys.meta_path.insert(0, LoginAsNameServer)
